<?php
// A site of one page, whose template Twig compiles anew for each request.
require "/usr/share/php/Twig/autoload.php";

$rows = "{% for it in orders %}<p>{{ it.name|title }}: {{ it.total|number_format(2) }}{% endfor %}";
$twig = new Twig\Environment(new Twig\Loader\ArrayLoader(["orders" => $rows]));
$order = fn (int $number): array => ["name" => "order <$number>", "total" => $number * 1.37];
echo $twig->render("orders", ["orders" => array_map($order, range(1, 1000))]);

<?php
// Makes a function, runs it and drops it, over and over. Usage: churn.php SECONDS
// even() calls only closures of files named Ev1000.php and so on, and odd() only those of Od1000.php.
function make(string $name): Closure {
    file_put_contents("$name.php", '<?php return function () { for ($i = 0; $i < 50000; $i++); };');
    $made = require "$name.php";
    unlink("$name.php");
    return $made;
}

function even(Closure $made, float $end): void { while (microtime(true) < $end) $made(); }
function odd(Closure $made, float $end): void { while (microtime(true) < $end) $made(); }

for ($number = 1000, $end = microtime(true) + (float) $argv[1]; microtime(true) < $end; $number++) {
    even(make("Ev$number"), microtime(true) + 0.01);
    odd(make("Od$number"), microtime(true) + 0.01);
}

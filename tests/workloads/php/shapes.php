<?php
// Stacks of many kinds. With an argument, it only sleeps.
function spin(): int {
    for ($total = $i = 0; $i < 200000; $i++) $total = ($total * 31 + $i) % 1000003;
    return $total;
}

class Cart {
    function compare(int $one, int $other): int { spin(); return $one - $other; }

    function sorter(): void {
        $items = [3, 1, 2];
        usort($items, [$this, "compare"]);
    }
}

function produce(): Generator { while (true) yield spin(); }

function nap(): void { sleep(1000000); }

echo "ready\n";
if ($argc > 1) nap();
foreach (produce() as $total) (new Cart())->sorter();

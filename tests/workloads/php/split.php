<?php
// serve -> heavy -> spin takes 75% of the time, and serve -> light -> spin 25%. Usage: split.php SECONDS [DEPTH]
function spin(int $rounds): int {
    $total = 0;
    for ($i = 0; $i < $rounds; $i++) $total = ($total * 31 + $i) % 1000003;
    return $total;
}
function heavy(): int { return spin(150000); }
function light(): int { return spin(50000); }
function serve(float $seconds): void {
    for ($end = microtime(true) + $seconds; microtime(true) < $end;) { heavy(); light(); }
}
function descend(int $depth, float $seconds): void {
    $depth > 0 ? descend($depth - 1, $seconds) : serve($seconds);
}
descend((int) ($argv[2] ?? 0), (float) $argv[1]);

# Stacks of many kinds. With an argument, it only sleeps.
use strict;
use warnings;
use Config;
use List::Util;

sub spin {
    my $total = 0;
    $total = ($total * 31 + $_) % 1000003 for 1 .. 50000;
    return $total;
}

package Cart {
    sub compare { main::spin(); return 0 }
    sub sorter { return List::Util::first { compare() } 1 .. 3 }
}

sub guarded { return eval { spin() } }
sub nap { sleep 1000000 }

$| = 1;
print "ready\n";
nap() if @ARGV;
if ($Config{useithreads}) {
    require threads;
    threads->create(sub { guarded() while 1 });
}
Cart::sorter() while $Config{useithreads} or guarded();

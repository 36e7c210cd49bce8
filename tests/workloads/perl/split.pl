# serve -> heavy -> spin takes 75% of the time, and serve -> light -> spin 25%. Usage: split.pl SECONDS [DEPTH]
use strict;
use warnings;
no warnings "recursion";
use Time::HiRes "time";

sub spin { my ($rounds) = @_; my $total = 0; $total = ($total * 31 + $_) % 1000003 for 1 .. $rounds; $total }
sub heavy { spin(30000) }
sub light { spin(10000) }
sub serve { my $end = time + shift; while (time < $end) { heavy(); light() } }
sub descend { my ($depth) = @_; $depth > 0 ? descend($depth - 1) : serve($ARGV[0]) }
descend($ARGV[1] // 0);

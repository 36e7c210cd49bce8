# Makes a sub, runs it and drops it, over and over. Usage: churn.pl SECONDS
# even() calls only subs named Ev1000 and so on, and odd() only Od1000. All have the same size.
use strict;
use warnings;

sub make {
    my ($name) = @_;
    return eval "sub $name { my \$total; \$total += \$_ for 1 .. 20000 } \\&$name";
}

sub even { my ($made) = @_; $made->() for 1 .. 20 }
sub odd { my ($made) = @_; $made->() for 1 .. 20 }

for (my ($number, $end) = (1000, time + $ARGV[0]); time < $end; $number++) {
    even(make("Ev$number"));
    delete $main::{"Ev$number"};
    odd(make("Od$number"));
    delete $main::{"Od$number"};
}

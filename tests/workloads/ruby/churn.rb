# Makes a method, runs it and drops it, over and over. Usage: churn.rb SECONDS
# even calls only methods named Ev1000 and so on, and odd only Od1000. All have the same size.
def make(name)
  made = Class.new
  made.class_eval("def #{name}; number = 0; number += 1 while number < 20_000; end; alias run #{name}")
  made.new
end

def even(made, finish) = (made.run while Time.now < finish)
def odd(made, finish) = (made.run while Time.now < finish)

finish = Time.now + ARGV[0].to_f
number = 1000
while Time.now < finish
  number += 1
  life = (number % 30).zero? ? 0.4 : 0.01
  even(make("Ev#{number}"), Time.now + life)
  GC.start
  odd(make("Od#{number}"), Time.now + life)
  (number % 10).zero? ? GC.compact : GC.start
end

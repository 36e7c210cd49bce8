# Stacks of many kinds, in threads and in a fiber.
def spin
  total = number = 0
  total = (total * 31 + (number += 1)) % 1_000_003 while number < 100_000
end

class Cart
  def compare(item)
    spin
    item
  end

  def self.sorter = [3, 1, 2].sort_by { |item| new.compare(item) }
end

def produce
  loop { Fiber.yield(spin) }
end

def nap = sleep

Thread.new { nap }
Thread.new { loop { Cart.sorter } }
fiber = Fiber.new { produce }
sleep 0.1
puts "ready"
$stdout.flush
loop { fiber.resume }

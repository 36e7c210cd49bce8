# serve -> heavy -> spin takes 75% of the time, and serve -> light -> spin 25%. Usage: split.rb SECONDS [DEPTH]
def spin(rounds)
  total = i = 0
  while i < rounds
    total = (total * 31 + i) % 1_000_003
    i += 1
  end
  total
end

def heavy = spin(90_000)
def light = spin(30_000)

def serve(seconds)
  finish = Time.now + seconds
  while Time.now < finish
    heavy
    light
  end
end

def descend(depth) = depth > 0 ? descend(depth - 1) : serve(ARGV[0].to_f)

descend(ARGV[1].to_i)

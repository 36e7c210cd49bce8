// Makes a function, runs it and drops it, over and over. Usage: node --expose-gc churn.js SECONDS
// even() calls only functions named Ev1 and so on, and odd() only Od1. All have the same size.
const vm = require("node:vm");

function make(name, number) {
  const source = `(function ${name}${number}(total) {
    for (let i = 0; i < 20000; i++) total = (total * 31 + i) % 1000003;
    return total;
  })`;
  return number % 2 ? (0, eval)(source) : vm.runInThisContext(source, `made${number}.js`);
}

function even(made, end) {
  while (Date.now() < end) made(1);
}

function odd(made, end) {
  while (Date.now() < end) made(1);
}

const end = Date.now() + 1000 * Number(process.argv[2]);
for (let number = 1000; Date.now() < end; number++) {
  // Some live for longer than a drain takes to come, and most for far less.
  const life = number % 15 === 0 ? 1200 : 20;
  even(make("Ev", number), Date.now() + life);
  globalThis.gc();
  odd(make("Od", number), Date.now() + life);
  globalThis.gc();
}

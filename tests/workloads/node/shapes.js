// Stacks of many kinds, on the main thread and on a worker. It needs addon.node in the working folder.
const { Worker, isMainThread } = require("node:worker_threads");
const addon = require(`${process.cwd()}/addon.node`);

function compare(one, other) {
  let total = 0;
  for (let i = 0; i < 200; i++) total = (total * 31 + i) % 1000003;
  return one - other + (total < 0 ? 1 : 0);
}

function sorter() {
  Array.from({ length: 2000 }, Math.random).sort(compare);
}

function nap() {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
}

function turn() {
  addon(sorter);
  setImmediate(turn);
}

if (isMainThread) {
  new Worker(__filename).on("online", () => console.log("ready"));
  turn();
} else {
  nap();
}

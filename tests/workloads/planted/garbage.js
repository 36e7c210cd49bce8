// For 3 seconds after each line on standard input, it makes objects that outlive a collection.

const sessions = new Array(1_000_000).fill(null);
let next = 0;

function openSessions() {
  for (let i = 0; i < 10_000; i++) sessions[next++ % sessions.length] = { cart: [i], user: {} };
}

console.log("ready");
process.stdin.on("data", () => {
  for (const end = Date.now() + 3000; Date.now() < end;) openSessions();
  console.log("done");
});

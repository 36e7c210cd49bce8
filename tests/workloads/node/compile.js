// Has the TypeScript compiler check its own declarations, over and over.
// Usage: node compile.js TYPESCRIPT_FOLDER SECONDS
const folder = process.argv[2];
const typescript = require(folder);

for (const end = Date.now() + 1000 * Number(process.argv[3]); Date.now() < end;) {
  const options = { noEmit: true, strict: true, target: typescript.ScriptTarget.ES2020, types: [] };
  const program = typescript.createProgram([`${folder}/lib/typescript.d.ts`], options);
  if (typescript.getPreEmitDiagnostics(program).length > 0) process.exit(1);
}

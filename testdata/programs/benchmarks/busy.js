// Two seconds of a service's usual work: JSON, patterns, sorting, hashing and compression.
const { createHash } = require("crypto");
const { gzipSync } = require("zlib");

const record = (n) => ({ id: n, name: `user ${(n * 7919) % 1000}`, tags: ["a", "b", String(n)] });

function respond(round) {
  const rows = JSON.parse(JSON.stringify(Array.from({ length: 500 }, (_, n) => record(n + round))));
  rows.sort((a, b) => a.name.localeCompare(b.name));
  const text = rows.map((row) => row.name.replace(/\d+/, (n) => n * 2)).join();
  return createHash("sha256").update(gzipSync(text)).digest("hex");
}

for (let round = 0; process.cpuUsage().user < 2e6; round++) respond(round);

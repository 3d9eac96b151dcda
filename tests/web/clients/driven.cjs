// Evaluates each line that the test sends, with the page's names in scope.
console.log = console.error; // the clients log, and the replies go to stdout

const until = async (condition) => {
  while (!condition()) await new Promise((resolve) => setTimeout(resolve, 2));
};

module.exports = async (page) => {
  Object.assign(globalThis, page, { until });
  for await (const line of require("node:readline").createInterface({ input: process.stdin })) {
    const reply = await (async () => (0, eval)(JSON.parse(line)))().then(
      (value) => ({ value }),
      (error) => ({ thrown: error.stack }),
    );
    process.stdout.write(JSON.stringify(reply) + "\n");
  }
};

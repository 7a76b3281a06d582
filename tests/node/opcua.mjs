// A test server on loopback that trusts any client. Usage: node opcua.mjs PORT FOLDER NAMESPACE...
// Each line of standard input is a JSON command, [name, arguments], and gets one line in answer.
import { createInterface } from "node:readline";
import ua from "node-opcua";

const [port, folder, ...namespaces] = process.argv.slice(2);
const pki = (name) =>
  new ua.OPCUACertificateManager({
    rootFolder: `${folder}/${name}`,
    automaticallyAcceptUnknownCertificate: true,
  });
const limits = ["maxMonitoredItemsPerCall", "maxNodesPerRead", "maxNodesPerBrowse"];
const server = new ua.OPCUAServer({
  port: Number(port),
  host: "127.0.0.1",
  hostname: "127.0.0.1",
  serverCertificateManager: pki("pki"),
  userCertificateManager: pki("user-pki"),
  userManager: { isValidUser: (name, password) => name === "me" && password === "hunter2" },
  serverCapabilities: {
    minSupportedSampleRate: 0,
    operationLimits: Object.fromEntries(limits.map((limit) => [limit, 100])),
  },
});
await server.initialize();
const space = server.engine.addressSpace;
namespaces.forEach((uri) => space.registerNamespace(uri));

const variables = new Map();
const counters = [];
function set(node, value, status = "Good", time = new Date()) {
  const arrayType = Array.isArray(value) ? "Array" : "Scalar";
  const variant = { dataType: typeof value === "string" ? "String" : "Double", arrayType, value };
  node.setValueFromSource(variant, ua.StatusCodes[status], time);
}

const commands = {
  add({ names, namespace = "urn:plant", value = 0, history, unit, counting }) {
    for (const name of names) {
      const options = {
        organizedBy: space.rootFolder.objects,
        browseName: name,
        nodeId: `s=${name}`,
        dataType: typeof value === "string" ? "String" : "Double",
        valueRank: Array.isArray(value) ? 1 : -1,
        minimumSamplingInterval: 0,
      };
      const analog = { engineeringUnits: ua.standardUnits[unit], engineeringUnitsRange: { low: 0, high: 999 } };
      const own = space.getNamespace(namespace);
      const node = unit ? own.addAnalogDataItem({ ...options, ...analog }) : own.addVariable(options);
      if (history) {
        set(node, value, "Good", new Date(history));
        space.installHistoricalDataNode(node, { maxOnlineValues: 100000 });
      } else set(node, value);
      variables.set(name, node);
      if (counting) counters.push(node);
    }
  },
  // rows: [name, value, time in ms or null, status]
  write({ rows }) {
    for (const [name, value, time, status] of rows) {
      set(variables.get(name), value, status ?? "Good", time == null ? new Date() : new Date(time));
    }
  },
  // Every `every` ms each counter goes up by one, or takes a random value from 0 to 1.
  // Its clock is the count, so there are no gaps when the process runs late.
  count({ every, random }) {
    const start = Date.now();
    let count = 0;
    setInterval(() => {
      const time = new Date(start + ++count * every);
      for (const node of counters) set(node, random ? Math.random() : count, "Good", time);
    }, every);
  },
  remove: ({ name }) => void space.deleteNode(variables.get(name)),
  usage() {
    const sessions = Object.values(server.engine._sessions);
    const subscriptions = sessions.flatMap((session) => session.publishEngine.subscriptions);
    const items = subscriptions.reduce((sum, each) => sum + each.monitoredItemCount, 0);
    return { sessions: sessions.length, items };
  },
};

await server.start();
console.log("ANSWER null");
for await (const line of createInterface({ input: process.stdin })) {
  const [name, options] = JSON.parse(line);
  console.log("ANSWER", JSON.stringify(commands[name](options) ?? null));
}
process.exit();

// An OPC UA client for loopback. Usage: node opcua-client.mjs FOLDER
// Each line of standard input is a JSON command, [name, arguments], and gets one line in answer.
import { createInterface } from "node:readline";
import ua from "node-opcua";

const manager = new ua.OPCUACertificateManager({
  rootFolder: process.argv[2],
  automaticallyAcceptUnknownCertificate: true,
});
let client, session, changes;
const plain = ({ value, statusCode }) => (statusCode.isGood() ? value.value : { bad: statusCode.name });
const nodeOf = async (name) => {
  const index = (await session.readNamespaceArray()).indexOf("urn:cmkit:assets");
  return new ua.NodeId(ua.NodeIdType.STRING, name, index);
};

const commands = {
  async connect({ url, mode = "SignAndEncrypt", policy = "Basic256Sha256", login }) {
    await client?.disconnect();
    client = ua.OPCUAClient.create({
      clientCertificateManager: manager,
      securityMode: mode,
      securityPolicy: policy,
      connectionStrategy: { maxRetry: 0 },
    });
    await client.connect(url);
    session = await client.createSession(login && { type: ua.UserTokenType.UserName, ...login });
    return "connected";
  },
  // {asset: {variable: value}}, found by browsing from Objects.
  async browse() {
    const below = async (nodeId) =>
      (await session.browse({ nodeId, referenceTypeId: "HierarchicalReferences", includeSubtypes: true, resultMask: 63 })).references;
    const folder = (await below("i=85")).find((each) => each.browseName.name === "Assets");
    const assets = {};
    for (const asset of await below(folder.nodeId)) {
      const own = (assets[asset.browseName.name] = {});
      for (const { nodeId, browseName } of await below(asset.nodeId)) {
        own[browseName.name] = plain(await session.read({ nodeId }));
      }
    }
    return assets;
  },
  async write({ name, value }) {
    const what = { nodeId: await nodeOf(name), attributeId: ua.AttributeIds.Value };
    return (await session.write({ ...what, value: { value: { dataType: "String", value } } })).name;
  },
  async subscribe({ name }) {
    const subscription = await session.createSubscription2({ requestedPublishingInterval: 50, publishingEnabled: true });
    const what = { nodeId: await nodeOf(name), attributeId: ua.AttributeIds.Value };
    changes = [];
    const item = ua.ClientMonitoredItem.create(subscription, what, { queueSize: 100 }, ua.TimestampsToReturn.Both);
    item.on("changed", (value) => changes.push(plain(value)));
  },
  changes: async () => changes,
};

console.log("ANSWER null");
for await (const line of createInterface({ input: process.stdin })) {
  const [name, options] = JSON.parse(line);
  const answer = await commands[name](options).catch((error) => `refused: ${error.message}`);
  console.log("ANSWER", JSON.stringify(answer ?? null));
}
process.exit();

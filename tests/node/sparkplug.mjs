// Encodes a JSON list of payloads with Eclipse Tahu's library, and prints one in hex per line.
import { readFileSync } from "node:fs";
import tahu from "sparkplug-payload";

for (const payload of JSON.parse(readFileSync(0, "utf8"))) {
  console.log(Buffer.from(tahu.get("spBv1.0").encodePayload(payload)).toString("hex"));
}

// client.mjs MODE COMMAND...: the official MCP client, driven by a JSON line for each tool call.
import { createInterface } from "node:readline";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [mode, command, ...args] = process.argv.slice(2);
const say = (value) => console.log(JSON.stringify(value));
const client = new Client({ name: "tests", version: "1" }, { versionNegotiation: { mode } });
client.onerror = (error) => say({ fault: String(error) });

await client.connect(new StdioClientTransport({ command, args, env: process.env }));
say({
  version: client.getNegotiatedProtocolVersion(),
  server: client.getServerVersion(),
  tools: (await client.listTools()).tools,
});
for await (const line of createInterface({ input: process.stdin })) {
  const { timeout = 120000, ...call } = JSON.parse(line);
  say(await client.callTool(call, { timeout }).catch((error) => ({ thrown: error.code })));
}
await client.close();

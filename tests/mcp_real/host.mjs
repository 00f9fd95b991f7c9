// The official TypeScript client as a host. It approves every form, makes the calls that it is
// given, and prints what it saw.
import { createRequire } from "node:module";

const [modules, server, calls] = process.argv.slice(2);
const sdk = (path) => createRequire(`${modules}/`)(`@modelcontextprotocol/sdk/${path}.js`);
const { url, headers, ...command } = JSON.parse(server);

const host = new (sdk("client/index").Client)(
  { name: "ts-host", version: "1" },
  { capabilities: { elicitation: {}, sampling: {} } },
);
const forms = [];
host.setRequestHandler(sdk("types").ElicitRequestSchema, ({ params }) => {
  forms.push(params.message);
  const approval = "approve" in params.requestedSchema.properties;
  return { action: "accept", content: approval ? { approve: true } : { name: "Ada" } };
});
host.setRequestHandler(sdk("types").CreateMessageRequestSchema, () => ({
  role: "assistant",
  model: "none",
  content: { type: "text", text: "Sampled." },
}));

const { StreamableHTTPClientTransport } = sdk("client/streamableHttp");
const { StdioClientTransport } = sdk("client/stdio");
await host.connect(
  url
    ? new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } })
    : new StdioClientTransport({ ...command, env: process.env }),
);
const { tools } = await host.listTools();
const results = [];
for (const [name, given] of JSON.parse(calls)) {
  results.push(await host.callTool({ name, arguments: given }));
}
console.log(JSON.stringify({ tools, results, forms }));
await host.close();

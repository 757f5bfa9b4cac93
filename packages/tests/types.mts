// Only compiled, to check the installed package's types.

import { binaryPath, startGateway, type Gateway } from "dynaport";

await using gateway: Gateway = await startGateway({ args: ["--scans", "deny"], timeoutMs: 1000 });
export const strings: string[] = [gateway.uri, binaryPath()];
await gateway.stop();

// @ts-expect-error: the options are a list.
await startGateway({ args: "--scans deny" });

// CommonJS, so that both `require` and `import` can load it, and Jest needs no transform.
"use strict";

const { spawn } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");

function binaryPath() {
  const name = `@dynaport/${process.platform}-${process.arch}`;
  const { version, optionalDependencies } = require("./package.json");
  if (!(name in optionalDependencies)) {
    const built = Object.keys(optionalDependencies).join(", ");
    throw new Error(`this release has no ${name}, only ${built}; build dynaport from its source`);
  }
  let manifest;
  try {
    manifest = require.resolve(`${name}/package.json`);
  } catch (cause) {
    const remedy = "install it, without --omit=optional. It needs glibc, which Alpine lacks";
    throw new Error(`${name}, which holds the program, is missing; ${remedy}`, { cause });
  }
  const installed = require(manifest).version;
  if (installed !== version) {
    throw new Error(`dynaport is ${version}, but ${name} is ${installed}; install the same version of both`);
  }
  return path.join(path.dirname(manifest), "bin", "dynaport");
}

async function startGateway({ args = [], timeoutMs = 60_000 } = {}) {
  if (!Array.isArray(args)) throw new TypeError('args must be an array, such as ["--scans", "deny"]');
  const program = binaryPath();
  // Every option is also a variable, so the application's own settings could lead to its real tables.
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(DYNAPORT|AWS)_/.test(name)));
  const folder = fs.mkdtempSync(path.resolve(os.tmpdir(), "dynaport-"));
  const serve = ["serve", "--json", "--allow-drop", "--listen=127.0.0.1:0"];
  const storage = [`--target=local:${path.join(folder, "local.db")}`, `--out=${folder}`];

  let supervisor, ended;
  async function stop() {
    supervisor?.ref();
    supervisor?.stdin?.destroy();
    await ended;
    fs.rmSync(folder, { recursive: true, force: true });
  }

  try {
    const command = [path.join(__dirname, "supervise.sh"), folder, program, ...serve, ...storage, ...args];
    supervisor = spawn("/bin/sh", command, { env, detached: true, stdio: ["pipe", "pipe", "ignore"] });
    ended = new Promise((resolve) => supervisor.on("exit", resolve).on("error", resolve));
    const uri = parseUri(await firstLine(supervisor, timeoutMs), path.join(folder, "log"));
    // A suite that forgets to stop it must still exit, and the supervisor then cleans up.
    for (const handle of [supervisor, supervisor.stdin, supervisor.stdout]) handle.unref();
    return { uri, stop, [Symbol.asyncDispose]: stop };
  } catch (error) {
    await stop();
    throw error;
  }
}

function firstLine(child, timeoutMs) {
  let timer;
  return new Promise((resolve, reject) => {
    timer = setTimeout(() => reject(new Error(`the gateway did not start within ${timeoutMs} ms`)), timeoutMs);
    let text = "";
    child.on("error", reject);
    child.stdout.setEncoding("utf8").on("end", () => resolve(text));
    child.stdout.on("data", (chunk) => {
      text += chunk;
      if (text.includes("\n")) resolve(text.split("\n")[0]);
    });
  }).finally(() => clearTimeout(timer));
}

function parseUri(line, log) {
  let result;
  try {
    result = JSON.parse(line);
  } catch {
    // A program that crashed, or could not be loaded, has only written to stderr.
    result = { error: (line + fs.readFileSync(log, "utf8")).trim() };
  }
  if (!result.address) throw new Error(`the gateway did not start: ${result.error || "it gave no message"}`);
  return result.address;
}

module.exports = { binaryPath, startGateway };

// The installed npm package, with MongoDB's driver. tests/cli/packages.rs runs this, and looks for leftovers.

import assert from "node:assert/strict";
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { test } from "node:test";

import { startGateway } from "dynaport";
import { MongoClient } from "mongodb";

const folders = () => readdirSync(tmpdir()).filter((name) => name.startsWith("dynaport-"));

test("gateways serve a driver, share nothing, and stop", async () => {
  const gateways = await Promise.all([startGateway({ args: ["--no-javascript"] }), startGateway()]);
  const clients = gateways.map(({ uri }) => new MongoClient(uri));
  try {
    const [orders, others] = clients.map((client) => client.db("shop").collection("orders"));
    await clients[0].withSession((session) =>
      session.withTransaction(() => orders.insertOne({ _id: 1, total: 5 }, { session })),
    );
    assert.deepEqual(await orders.findOne({ total: { $gt: 1 } }), { _id: 1, total: 5 });
    await assert.rejects(orders.findOne({ $where: "true" }), /--no-javascript/);
    assert.equal(await others.countDocuments(), 0);
    assert.ok(await orders.drop());
  } finally {
    await Promise.all(clients.map((client) => client.close()));
  }
  assert.equal(folders().length, 2);
  await gateways[0].stop();
  await gateways[0].stop();
  await gateways[1][Symbol.asyncDispose]();
  assert.deepEqual(folders(), []);
});

test("a failed start gives the gateway's message", async () => {
  await assert.rejects(startGateway({ args: ["--users", "nobody"] }), /cannot read nobody/);
  await assert.rejects(startGateway({ args: ["--target", "local"] }), /--target/);
  assert.deepEqual(folders(), []);
});

test("a start that hangs is given up", async () => {
  execFileSync("mkfifo", ["users"]);
  await assert.rejects(startGateway({ args: ["--users", "users"], timeoutMs: 200 }), /within 200 ms/);
  assert.deepEqual(folders(), []);
});

test("a suite that forgets to stop, or is killed, ends and leaves nothing", () => {
  const suite = (then) =>
    spawnSync(process.execPath, ["-e", `require("dynaport").startGateway().then(${then})`], { timeout: 60_000 });
  assert.equal(suite("() => {}").status, 0);
  assert.equal(suite("() => process.kill(process.pid, 'SIGKILL')").signal, "SIGKILL");
});

test("the command passes on signals and exit codes", async () => {
  const command = "node_modules/.bin/dynaport";
  const options = { env: { PATH: process.env.PATH }, stdio: ["ignore", "pipe", "ignore"] };
  assert.equal(spawnSync(command, ["nonsense"], options).status, 2);
  const server = spawn(command, ["serve", "--target=local:served.db", "--listen=127.0.0.1:0"], options);
  await once(server.stdout, "data");
  server.kill("SIGTERM");
  assert.deepEqual(await once(server, "exit"), [0, null]);
});

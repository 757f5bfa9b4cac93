#!/usr/bin/env node
"use strict";

const { spawn } = require("node:child_process");
const { constants } = require("node:os");
const { binaryPath } = require("./index.js");

function fail(error) {
  console.error(`error: ${error.message}`);
  process.exit(1);
}

try {
  const child = spawn(binaryPath(), process.argv.slice(2), { stdio: "inherit" });
  // A process manager signals only this wrapper, and the program has a lease to release before it ends.
  for (const signal of ["SIGHUP", "SIGINT", "SIGTERM"]) process.on(signal, () => child.kill(signal));
  child.on("error", fail);
  child.on("exit", (code, signal) => process.exit(code ?? 128 + constants.signals[signal]));
} catch (error) {
  fail(error);
}

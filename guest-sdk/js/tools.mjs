// Finds the pinned build tools, and installs them once for all plugins if they are missing.

import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import fs from "node:fs";
import { createRequire } from "node:module";
import os from "node:os";
import path from "node:path";

/** @type {Record<string, string>} */
const pinned = readJson(new URL("package.json", import.meta.url)).dependencies;

/** @param {string | URL} file */
function readJson(file) {
  return JSON.parse(fs.readFileSync(file, "utf8"));
}

/** @param {string} folder */
function hasTools(folder) {
  return Object.entries(pinned).every(([name, version]) => {
    const manifest = path.join(folder, "node_modules", name, "package.json");
    return fs.existsSync(manifest) && readJson(manifest).version === version;
  });
}

/**
 * Fills another folder and renames it, so that two builds at once cannot see half an installation.
 * @param {string} folder
 */
function install(folder) {
  console.error(`Installing ${Object.keys(pinned).join(" and ")} in ${folder}`);
  fs.mkdirSync(path.dirname(folder), { recursive: true });
  const staged = fs.mkdtempSync(`${folder}-`);
  try {
    fs.writeFileSync(path.join(staged, "package.json"), JSON.stringify({ dependencies: pinned }));
    const command = "npm install --include=optional --ignore-scripts --no-audit --no-fund";
    if (spawnSync(command, { cwd: staged, shell: true, stdio: ["ignore", 2, 2] }).status !== 0) {
      throw new Error("npm could not install the build tools");
    }
    if (hasTools(folder)) return;
    fs.rmSync(folder, { recursive: true, force: true });
    fs.renameSync(staged, folder);
  } finally {
    fs.rmSync(staged, { recursive: true, force: true });
  }
}

/** A `require` for the tools: the plugin's own, those of a node_modules/.bin on PATH, or the cache's. */
export function findTools() {
  const cache = process.env.XDG_CACHE_HOME || path.join(os.homedir(), ".cache");
  const versions = createHash("sha256").update(JSON.stringify(pinned)).digest("hex").slice(0, 12);
  const cached = path.resolve(cache, "weir", `js-${versions}`);
  const onPath = (process.env.PATH ?? "")
    .split(path.delimiter)
    .filter((folder) => path.basename(folder) === ".bin")
    .map((folder) => path.resolve(folder, "../.."));
  const found = [process.cwd(), ...onPath, cached].find(hasTools);
  if (!found) install(cached);
  return createRequire(path.join(found ?? cached, "package.json"));
}

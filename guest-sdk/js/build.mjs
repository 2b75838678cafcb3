// Builds plugin.ts or plugin.js, in the working directory, into a component: node build.mjs OUT.wasm

import fs from "node:fs";
import { SourceMap } from "node:module";
import path from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { findTools } from "./tools.mjs";

const sdk = fileURLToPath(new URL("src", import.meta.url));
const wit = fileURLToPath(new URL("../../wit/plugin.wit", import.meta.url));
const ENTRY = "<entry>";

function findSource() {
  const found = ["plugin.ts", "plugin.js"].filter((name) => fs.existsSync(name));
  if (found.length !== 1) throw new Error(`${process.cwd()} must hold either plugin.ts or plugin.js`);
  return found[0];
}

/**
 * One module of the plugin, its imports and the SDK, with its source map.
 * @param {NodeRequire} tools
 */
async function bundle(tools) {
  const version = /^package weir:plugin@(.+);/m.exec(fs.readFileSync(wit, "utf8"))?.[1];
  const contents = `
    import { component } from ${JSON.stringify(path.join(sdk, "component.ts"))};
    import * as plugin from "./${findSource()}";
    const { transform, rule, dedup, functions, about } = component(plugin, () => globalThis.weirOrigins);
    export { transform, rule, dedup, functions as function, about };`;
  const { outputFiles } = await tools("esbuild").build({
    stdin: { contents, resolveDir: process.cwd(), sourcefile: ENTRY },
    alias: {
      weir: path.join(sdk, "index.ts"),
      "weir:plugin/logging": `weir:plugin/logging@${version}`,
      "weir:plugin/state": `weir:plugin/state@${version}`,
    },
    external: [`weir:plugin/logging@${version}`, `weir:plugin/state@${version}`],
    bundle: true,
    format: "esm",
    // Packages are then at their least dependent on Node.
    platform: "browser",
    define: { global: "globalThis", "process.env.NODE_ENV": '"production"' },
    target: "es2024",
    sourcemap: "external",
    sourcesContent: false,
    outfile: "bundle.js",
    write: false,
  });
  const [map, code] = outputFiles;
  return { code: code.text, map: JSON.parse(map.text) };
}

/**
 * The part of a source map that a backtrace needs, as `Origins` in src/failure.ts describes it.
 * @param {string} code
 * @param {import("node:module").SourceMapPayload} payload
 */
function originsOf(code, payload) {
  const map = new SourceMap(payload);
  const files = payload.sources.filter((file) => file !== ENTRY && !path.resolve(file).startsWith(sdk));
  const lines = code.split("\n").flatMap((text, line) => {
    const entry = map.findEntry(line, text.search(/\S|$/));
    return "originalSource" in entry
      ? [files.indexOf(entry.originalSource), entry.originalLine + 1]
      : [-1, 0];
  });
  return { files, lines, renamed: payload.names };
}

/**
 * The modules' top-level code runs during the build. This gives its error in terms of the user's files.
 * @param {string} report
 * @param {ReturnType<typeof originsOf>} origins
 */
function explain(report, { files, lines }) {
  return report
    .replace(/^.*JavaScript module evaluation: /, "")
    .replace(/\n +at (.*) \(.*:(\d+):\d+\)/g, (_, name, line) => {
      const [file, original] = lines.slice((line - 1) * 2, line * 2);
      return file >= 0 ? `\n    at ${name} (${files[file]}:${original})` : "";
    });
}

/** @param {string} out */
async function build(out) {
  const tools = findTools();
  const { code, map } = await bundle(tools);
  const origins = originsOf(code, map);
  const { componentize } = await import(pathToFileURL(tools.resolve("componentize-qjs")).href);
  const jsSource = `${code}\nglobalThis.weirOrigins = ${JSON.stringify(origins)};`;
  const options = { witPath: wit, world: "described-plugin", jsSource, sync: true };
  const { component } = await componentize(options).catch((/** @type {Error} */ error) => {
    throw new Error(explain(error.message, origins));
  });
  fs.writeFileSync(out, component);
}

try {
  if (process.argv.length !== 3) throw new Error("usage: node build.mjs OUT.wasm");
  await build(process.argv[2]);
} catch (error) {
  // esbuild has shown its own errors.
  const shown = error instanceof Error && "errors" in error;
  if (!shown) console.error(error instanceof Error ? error.message : error);
  process.exitCode = 1;
}

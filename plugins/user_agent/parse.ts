// Reads a User-Agent header by the rules.

import { BOTS, BROWSERS, DEVICES, type Device, type Rules, SYSTEMS } from "./rules.ts";

interface Product {
  browser: string | null;
  version: string | null;
}

export interface Agent extends Product {
  os: string | null;
  device: Device | null;
}

const UNKNOWN: Product = { browser: null, version: null };
const VERSION = /^\d+(?:\.\d+)*/;
const BOT_WORD = /bot(?![a-z])|spider|crawler/i;

function find<Name>(rules: Rules<Name>, header: string): { name: Name; marker: string } | undefined {
  for (const rule of rules) {
    for (let at = 1; at < rule.length; at++) {
      const marker = rule[at] as string;
      if (header.includes(marker)) return { name: rule[0], marker };
    }
  }
}

function product(browser: string, header: string, marker: string): Product {
  const at = header.indexOf(marker);
  const version = at < 0 ? null : VERSION.exec(header.slice(at + marker.length));
  return { browser, version: version?.[0] ?? null };
}

function botOf(header: string): Product | undefined {
  const known = find(BOTS, header);
  if (known) return product(known.name, header, known.marker);
  if (!BOT_WORD.test(header)) return undefined;
  const names = header.split(/[\s;(),]+/).map((word) => word.split("/")[0]);
  // Cubot makes phones.
  const name = names.find((name) => BOT_WORD.test(name) && !/^cubot|@/i.test(name));
  if (name) return product(name, header, `${name}/`);
  return /https?:|@/.test(header) ? UNKNOWN : undefined;
}

function browserOf(header: string): Product {
  const known = find(BROWSERS, header);
  if (known?.name === "Chrome" && header.includes("; wv)")) {
    return product("Android WebView", header, known.marker);
  }
  if (known) return product(known.name, header, known.marker);
  if (header.includes("Trident/")) return product("Internet Explorer", header, "rv:");
  if (header.startsWith("Opera/")) {
    return product("Opera", header, header.includes("Version/") ? "Version/" : "Opera/");
  }
  if (!header.includes("AppleWebKit/")) return UNKNOWN;
  if (header.includes("Android")) return product("Android Browser", header, "Version/");
  if (!/\((?:iP|Macintosh)/.test(header)) return UNKNOWN;
  return product(header.includes("Safari/") ? "Safari" : "Apple WebView", header, "Version/");
}

/** What is not recognised is null, but for the device, which is null only without a header. */
export function parse(raw: string): Agent {
  // IIS logs a space as `+`, and most web servers log a missing header as `-`.
  const header = (raw.includes(" ") ? raw : raw.replaceAll("+", " ")).trim();
  if (header === "" || header === "-") return { ...UNKNOWN, os: null, device: null };
  const bot = botOf(header);
  // A bot's operating system is that of the browser which it imitates.
  if (bot) return { ...bot, os: null, device: "bot" };
  const os = find(SYSTEMS, header)?.name ?? null;
  return { ...browserOf(header), os, device: find(DEVICES, header)?.name ?? "other" };
}

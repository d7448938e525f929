// Node's `path` for POSIX, the one built-in module that Dataform offers. The project's folder is always ROOT.

const ROOT = "/project";

function normalize(path) {
  const absolute = path.startsWith("/");
  const parts = [];
  for (const part of path.split("/")) {
    if (part === "" || part === ".") continue;
    if (part !== "..") parts.push(part);
    else if (parts.length && parts.at(-1) !== "..") parts.pop();
    else if (!absolute) parts.push(part);
  }
  const joined = (absolute ? "/" : "") + parts.join("/") || ".";
  return path.endsWith("/") && joined !== "/" ? `${joined}/` : joined;
}

const isAbsolute = (path) => path.startsWith("/");
const trimmed = (path) => path.replace(/(?<=[^/])\/+$/, "");
const join = (...paths) => normalize(paths.filter(Boolean).join("/"));
const resolve = (...paths) => trimmed(paths.reduce((base, path) => join(isAbsolute(path) ? "" : base, path), ROOT));

function dirname(path) {
  const slash = trimmed(path).lastIndexOf("/");
  return slash < 0 ? "." : path.slice(0, slash) || "/";
}

function basename(path, extension) {
  const name = trimmed(path).split("/").pop();
  return extension && name !== extension && name.endsWith(extension) ? name.slice(0, -extension.length) : name;
}

function extname(path) {
  const name = basename(path);
  const dot = name.lastIndexOf(".");
  return dot > 0 && name !== ".." ? name.slice(dot) : "";
}

function relative(from, to) {
  const [source, target] = [from, to].map((path) => resolve(path).split("/").filter(Boolean));
  let shared = 0;
  while (shared < source.length && source[shared] === target[shared]) shared++;
  return [...source.slice(shared).fill(".."), ...target.slice(shared)].join("/");
}

function parse(path) {
  const ext = extname(path);
  const dir = path.includes("/") ? dirname(path) : "";
  return { root: isAbsolute(path) ? "/" : "", dir, base: basename(path), ext, name: basename(path, ext) };
}

const path = { sep: "/", normalize, isAbsolute, join, resolve, dirname, basename, extname, relative, parse };
path.posix = path;

module.exports = { ROOT, path };

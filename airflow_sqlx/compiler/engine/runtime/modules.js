// CommonJS `require`. The engine cannot call Python while its time limit is set, so files are handed in beforehand.
// A path that has not been handed in yet is noted in `wanted`; Python supplies it and starts the compilation again.

const { state } = require("./state");
const { ROOT, path } = require("./path");

const EXTENSIONS = ["", ".js", ".json", ".cjs", ".sql", ".sqlx", ".yaml", ".yml"];
const NODE_MODULES = /^(node:.*|assert|buffer|child_process|crypto|events|fs|https?|net|os|stream|url|util|vm)(\/|$)/;
const evaluate = eval; // Under another name it runs code in the global scope, and not in strict mode.

const builtins = new Map([["path", path], ["node:path", path]]);
const loaded = new Map();
const failed = new Map();
const resolved = new Map();
const report = { wanted: [], consulted: {} };
// Without a prototype, so that reading it cannot run code of the project's.
const scripts = { __proto__: null, length: 0 };
let files, unread, nextLine;

function setFiles(supplied, firstLine) {
  files = new Map(Object.entries(supplied.files));
  unread = new Set(supplied.unread);
  nextLine = firstLine;
}

// A file is its text, or {error, line} if it could not be read. A folder that could not be read stands for its files.
function find(file) {
  for (let end = file.length; end > 0 && !files.has(file); end = file.lastIndexOf("/", end - 2) + 1) {
    const part = file.slice(0, end);
    if (files.has(part)) files.set(file, files.get(part));
    if (unread.has(part)) {
      report.wanted.push(part);
      throw new Error(`${part} has not been supplied`);
    }
    if (end === 1) break;
  }
  report.consulted[file] = files.has(file);
  return files.get(file);
}

function textOf(file) {
  const found = find(file);
  if (typeof found === "string") return found;
  throw Object.assign(new Error(found.error), { unreadableAt: { file, line: found.line } });
}

const asFile = (base) => EXTENSIONS.map((extension) => base + extension).find((file) => find(file) !== undefined);

function exportedPath(entry) {
  if (typeof entry !== "object" || entry === null) return entry;
  const conditions = Array.isArray(entry) ? entry : [entry.require, entry.node, entry.default];
  return conditions.map(exportedPath).find(Boolean);
}

function manifestOf(folder) {
  const file = path.join(folder, "package.json");
  return find(file) === undefined ? {} : load(file);
}

function asModule(base) {
  const file = base === "." ? undefined : asFile(base);
  if (file) return file;
  const { main } = manifestOf(base);
  const entries = typeof main === "string" ? [main, `${main}/index`, "index"] : ["index"];
  return entries.map((entry) => asFile(path.join(base, entry))).find(Boolean);
}

const packageName = (request) => request.split("/", request.startsWith("@") ? 2 : 1).join("/");

function asPackage(request, from) {
  const name = packageName(request);
  for (let folder = from; ; folder = path.dirname(folder)) {
    const home = path.join(folder, "node_modules", name);
    const { exports } = manifestOf(home);
    const subpath = `.${request.slice(name.length)}`;
    const exported = exportedPath(exports?.[subpath] ?? (subpath === "." ? exports : undefined));
    const file = asModule(inProject(request, home, exported ?? subpath));
    if (file || folder === ".") return file;
  }
}

function inProject(request, ...parts) {
  const file = path.relative(ROOT, path.resolve(...parts)) || ".";
  if (`${file}/`.startsWith("../")) throw new Error(`Cannot read "${request}": it is outside the project's folder.`);
  return file;
}

function locate(request, from) {
  const isPath = /^(\.\.?(\/|$)|\/)/.test(request);
  const file = isPath ? asModule(inProject(request, from, request)) : asPackage(request, from);
  // Dataform also looks from the project's root, whatever the request's form.
  const rooted = path.join(".", request).replace(/\/$/, "");
  return file ?? (rooted.startsWith("..") ? undefined : asModule(rooted)) ?? notFound(request, isPath);
}

function notFound(request, isPath) {
  let advice = "";
  if (NODE_MODULES.test(request)) {
    advice = " Of Node's own modules only \"path\" is available, as in Dataform.";
  } else if (!isPath && !/^(includes|definitions)\//.test(request)) {
    advice = ` If "${packageName(request)}" is a package, list it in package.json, run \`npm install\` in the` +
      " project's folder, and deploy node_modules with the project. Nothing is downloaded while compiling.";
  }
  throw Object.assign(new Error(`Cannot find module "${request}".${advice}`), { code: "MODULE_NOT_FOUND" });
}

function resolveRequest(request, file) {
  if (typeof request !== "string" || !request) throw new TypeError("require() takes the name of a module.");
  const from = path.dirname(file);
  const key = `${from}\n${request}`;
  if (!resolved.has(key)) resolved.set(key, locate(request, from));
  return resolved.get(key);
}

// Calls a function whose parameters are those that Node gives a module. A SQLX file's takes two more.
function runAsModule(wrapper, file, module, list, sql) {
  const require = (request) => builtins.get(request) ?? load(resolveRequest(request, file));
  require.resolve = (request) => `${ROOT}/${resolveRequest(request, file)}`;
  const filename = `${ROOT}/${file}`;
  return wrapper(module.exports, require, module, filename, filename.slice(0, filename.lastIndexOf("/")), list, sql);
}

// The engine gives all scripts one name, so each gets lines of its own by which to tell it in a stack trace.
function onOwnLines(file, code) {
  const padding = "\n".repeat(nextLine - 1);
  scripts[scripts.length++] = `${nextLine} ${file}`;
  nextLine += code.split("\n").length + 1;
  return padding + code;
}

function runScript(file, text, module) {
  // The inner function lets a script declare an `exports` or a `module` of its own.
  const body = text.replace(/^#!/, "//");
  const code = `0,function(exports,require,module,__filename,__dirname){return function(){${body}\n}}`;
  runAsModule(evaluate(onOwnLines(file, code)), file, module).call(module.exports);
}

function run(file, module) {
  const extension = path.extname(file);
  if (extension === ".sqlx") return; // Its action is defined when the definitions load.
  const text = textOf(file);
  if (extension === ".json") module.exports = JSON.parse(onOwnLines(file, text));
  else if ([".yaml", ".yml", ".ipynb"].includes(extension)) module.exports.asJson = JSON.parse(onOwnLines(file, text));
  else if (extension === ".sql") module.exports.query = text;
  else if (extension === ".md") module.exports.contents = text;
  else runScript(file, text, module);
}

function load(file) {
  if (failed.has(file)) throw failed.get(file);
  if (loaded.has(file)) return loaded.get(file).exports;
  const module = { exports: {}, id: `${ROOT}/${file}`, filename: `${ROOT}/${file}` };
  const caller = state.file;
  loaded.set(file, module);
  state.file = file;
  try {
    run(file, module);
  } catch (error) {
    // An include may fail only because it was required before the globals that it needs were there.
    loaded.delete(file);
    if (file.startsWith("definitions/")) failed.set(file, error);
    state.file = caller;
    throw error;
  }
  state.file = caller;
  return module.exports;
}

function getContents(request) {
  const file = inProject(request, path.dirname(state.file), request);
  if (path.extname(file) !== ".md") throw new Error(`Cannot read "${request}": getContents() reads only .md files.`);
  if (find(file) === undefined) throw new Error(`Cannot read "${request}": there is no file ${file}.`);
  return textOf(file);
}

module.exports = { setFiles, load, runAsModule, getContents, builtins, report, scripts };

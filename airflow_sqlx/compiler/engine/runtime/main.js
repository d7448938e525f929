// The steps that sandbox.py calls. They take and return JSON text.

const { state, attempt, show } = require("./state");
const { ROOT, path } = require("./path");
const modules = require("./modules");
const { fixClock, seedRandom } = require("./clock");
const { installLocaleMethods } = require("./locale");
const { absorbProto } = require("./proto");
const { session, api, openSession, defineYamlAction } = require("./session");
const { defineSqlx } = require("./sqlx");
const { rows, addNames } = require("./names");
const { renderAction, renderTest } = require("./render");

const CORE_VERSION = "3.0.62";
const MAX_LOGS = 1000;
const LOG_LEVELS = { log: "INFO", info: "INFO", dir: "INFO", table: "INFO", debug: "DEBUG", trace: "DEBUG",
  warn: "WARNING", error: "ERROR" };
const { parse, stringify } = JSON;

// The actions, in the order in which they were sent to Python.
const collected = [];
let core;

function installGlobals() {
  const console = { time() {}, timeEnd() {}, group() {}, groupEnd() {} };
  for (const [method, level] of Object.entries(LOG_LEVELS)) {
    console[method] = (...values) => {
      if (state.logs.length < MAX_LOGS) state.logs.push([level, state.file, values.map(show).join(" ")]);
    };
  }
  const process = { env: {}, argv: [], platform: "linux", versions: {}, cwd: () => ROOT };
  Object.assign(globalThis, api, { global: globalThis, dataform: session, console, process });
  modules.builtins.set("@dataform/core", { session, version: CORE_VERSION });
  Error.stackTraceLimit = 30;
}

// Returns the version of Dataform's core in package.json, or "" if there is none.
function declaredCore() {
  try {
    return /\d[\d.]*/.exec(modules.load("package.json").dependencies["@dataform/core"])[0];
  } catch {
    return "";
  }
}

function loadInclude(file) {
  try {
    return { value: modules.load(file), writable: true, configurable: true };
  } catch (error) {
    // Its users then fail with the same error, which is reported once.
    const rethrow = () => { throw error; };
    attempt(file, rethrow);
    return { get: rethrow, configurable: true };
  }
}

// Includes become globals together, so that none depends on the order in which they load. Before core 3, each
// did so at once.
function loadIncludes(files) {
  const expose = ([name, property]) => Reflect.defineProperty(globalThis, name, property);
  const globals = [];
  for (const file of files) {
    globals.push([shortened(path.basename(file, ".js")), loadInclude(file)]);
    if (core < 3) expose(globals.at(-1));
  }
  globals.forEach(expose);
  for (const [name, value] of Object.entries(api)) expose([name, { value, writable: true }]);
}

// Before core 3, the name that a file gives ended at its first dot.
const shortened = (name) => (core < 3 ? name.split(".")[0] : name);

function renderWith(render, action, tested) {
  const { notes } = action;
  state.rendering = notes.type;
  const rendered = attempt(notes.file, () => render(action, tested), notes.stack);
  if (!rendered) return null;
  if (notes.proto || notes.sent < notes.patches.length) rendered.patches = parse(newPatches(action));
  rendered.type = notes.type;
  return rendered;
}

// Returns the action's patches that have not been sent yet, as a JSON array.
function newPatches(action) {
  const { notes } = action;
  if (notes.proto) attempt(notes.file, () => absorbProto(action));
  const patches = notes.sent ? notes.patches.slice(notes.sent) : notes.patches;
  notes.sent = notes.patches.length;
  return `[${patches.join()}]`;
}

const succeeds = (file, work) => attempt(file, () => [work()]) !== undefined;

const asText = (value) => String(value || "");

const steps = {
  start(json) {
    const request = parse(json);
    fixClock(request.clock);
    seedRandom();
    installLocaleMethods();
    installGlobals();
    modules.setFiles(request.modules, request.firstLine);
    openSession(request.projectConfig);
    const declared = declaredCore();
    core = declared ? parseInt(declared, 10) : Infinity;
    state.core = request.coreVersion || declared;
    loadIncludes(request.includes);
    for (const action of request.yamlActions) attempt(action.file, () => defineYamlAction(action));
  },

  loadScript: (file) => succeeds(file, () => modules.load(file)),

  loadSqlx: (file, name, wrapper, sql) => succeeds(file, () => defineSqlx(file, shortened(name), wrapper, sql)),

  // Returns the actions defined since the last call.
  collect() {
    const records = [];
    for (const action of [...session.actions, ...session.tests]) {
      const { notes } = action;
      if (notes.sent) continue;
      collected.push(action);
      const facts = stringify([notes.type, notes.file, notes.line ?? 0, notes.stack, notes.within, notes.jit]);
      records.push(`${facts.slice(0, -1)},${newPatches(action)}]`);
    }
    return `[${records.join()}]`;
  },

  affixes() {
    const { databaseSuffix, schemaSuffix, tablePrefix } = session.projectConfig;
    const [project_suffix, dataset_suffix, name_prefix] = [databaseSuffix, schemaSuffix, tablePrefix].map(asText);
    return stringify({ project_suffix, dataset_suffix, name_prefix });
  },

  // Actions and tests come as their numbers, each with a row of the table of names: its own, or the tested table's.
  render(json) {
    const { names, actions, tests } = parse(json);
    addNames(names);
    for (const [number, row] of actions) (collected[number].notes.row = rows[row]).action = collected[number];
    const results = [
      ...actions.map(([number]) => renderWith(renderAction, collected[number])),
      ...tests.map(([number, row]) => renderWith(renderTest, collected[number], rows[row].action)),
    ];
    // Whatever is defined from here on, by a promise, comes too late.
    state.rendering = "promise";
    return stringify(results);
  },

  currentFile: () => state.file,

  script: (number) => modules.scripts[number],

  report: () => stringify({ ...state, ...modules.report }),

  isComplete: () => modules.report.wanted.length === 0,
};

module.exports = (step, ...values) => steps[step](...values);

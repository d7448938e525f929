// `action.proto`, which packages read and write although it is Dataform's private state. It is made on first use.
// What they write to it becomes a config patch; a write that has no meaning here is an error, never lost.

const TABLE_TYPES = ["table", "view", "incremental"];
const SAME_IN_CONFIG = ["tags", "disabled", "protected", "materialized", "hasOutput", "uniqueKey", "bigquery"];
// Dataform overwrites these when it renders the action.
const RENDERED = ["query", "queries", "preOps", "postOps"];

function describe({ notes }) {
  const patches = notes.patches.map((patch) => JSON.parse(patch));
  const config = Object.assign({}, ...patches);
  const last = (...keys) => patches.flatMap((patch) => keys.map((key) => patch[key])).findLast(Boolean);
  const all = (...keys) => patches.flatMap((patch) => keys.flatMap((key) => patch[key] ?? []));
  const { defaultDatabase, defaultSchema, assertionSchema } = globalThis.dataform.projectConfig;
  const target = {
    database: last("database", "project") ?? defaultDatabase,
    schema: last("schema", "dataset") ?? ((notes.type === "assertion" && assertionSchema) || defaultSchema),
    name: config.name,
  };
  return {
    ...Object.fromEntries(SAME_IN_CONFIG.map((key) => [key, config[key]])),
    ...(TABLE_TYPES.includes(notes.type) && { type: notes.type, preOps: [], postOps: [] }),
    ...(notes.type === "operations" && { queries: [] }),
    target,
    canonicalTarget: { ...target },
    fileName: notes.file,
    disabled: Boolean(config.disabled),
    tags: all("tags"),
    dependencyTargets: all("dependencies", "dependencyTargets").map((it) => (it.name ? it : { name: it })),
    actionDescriptor: { description: config.description, reservation: config.reservation },
  };
}

function changedKeys(before, after) {
  const keys = new Set([...Object.keys(before ?? {}), ...Object.keys(after ?? {})]);
  return [...keys].filter((key) => JSON.stringify(before?.[key]) !== JSON.stringify(after?.[key]));
}

function asPatch(key, before, after) {
  if (RENDERED.includes(key) || key === "canonicalTarget") return {};
  if (key === "target" || key === "actionDescriptor") {
    const names = { bigqueryLabels: "labels" };
    return Object.fromEntries(changedKeys(before, after).map((field) => [names[field] ?? field, after?.[field]]));
  }
  // Patches can add tags and dependencies, but not take them away.
  const onlyGrew = () => changedKeys(before, after).every((index) => index >= before.length);
  const isPatchable = key === "tags" || key === "dependencyTargets" ? onlyGrew() : SAME_IN_CONFIG.includes(key);
  if (isPatchable) return { [key]: after };
  throw new Error(`This change to an action's proto.${key} is not supported. Use the action's methods or its config.`);
}

function absorbProto({ notes }) {
  const before = JSON.parse(notes.protoAsGiven);
  notes.protoAsGiven = JSON.stringify(notes.proto);
  for (const key of changedKeys(before, notes.proto)) {
    notes.patches.push(JSON.stringify(asPatch(key, before[key], notes.proto[key])));
  }
}

function protoOf(action) {
  const { notes } = action;
  if (notes.proto) absorbProto(action);
  const revision = `${notes.type} ${notes.patches.length}`;
  if (notes.protoRevision !== revision) {
    notes.proto = Object.assign(notes.proto ?? {}, describe(action));
    notes.protoAsGiven = JSON.stringify(notes.proto);
    notes.protoRevision = revision;
  }
  return notes.proto;
}

module.exports = { protoOf, absorbProto };

// The state that the runtime's modules share, and that Python reads back.

// Python writes the error messages. A failure only records the facts: `stack` is the stack trace, and `file` is the
// file being loaded or rendered.
const state = { file: "", rendering: "", failures: [], logs: [], readsClock: false, varsRead: {}, varsMissing: {},
  core: "" };

function fail(kind, facts, stack = new Error().stack) {
  state.failures.push({ kind, file: state.file, stack: String(stack), ...facts });
}

function failWith(error, outerStack) {
  // The engine throws null when it has no memory left even for an error.
  if (error === null || (error instanceof InternalError && error.message === "out of memory")) throw error;
  if (!(error instanceof Error)) return fail("thrown", { message: `The script threw ${show(error)}` }, outerStack);
  const message = error.name === "Error" ? `${error.message}` : `${error.name}: ${error.message}`;
  fail("thrown", { message, place: error.unreadableAt }, `${error.stack}${outerStack}`);
}

// Runs `work` for `file`, and records an error instead of throwing it. `outerStack` is where the work was set up.
function attempt(file, work, outerStack = "") {
  state.file = file;
  try {
    return work();
  } catch (error) {
    state.file = file;
    failWith(error, outerStack);
  }
}

function show(value) {
  if (typeof value !== "object" || value instanceof Error) return String(value);
  try {
    return JSON.stringify(value);
  } catch {
    return Object.prototype.toString.call(value);
  }
}

module.exports = { state, fail, attempt, show };

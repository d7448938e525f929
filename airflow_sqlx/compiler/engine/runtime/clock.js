// Makes time and random numbers the same in every process that compiles a run: a fixed clock, UTC, and seeded randomness.

const { state } = require("./state");

const NativeDate = Date;
const FIELDS = ["FullYear", "Month", "Date", "Hours", "Minutes", "Seconds", "Milliseconds"];
const HAS_ZONE = /\b(GMT|UTC?|[ECMP][SD]T)\b|\dZ$|:\d\d(\.\d+)? ?(Z|[-+]\d\d(:?\d\d)?)$/i;

function parse(value) {
  const text = String(value).trim();
  if (HAS_ZONE.test(text) || /^[-+]?\d{4,6}(-\d\d){0,2}$/.test(text)) return NativeDate.parse(text);
  return NativeDate.parse(/^[-+\d]+T/.test(text) ? `${text}Z` : `${text} GMT`);
}

function useUtc(prototype) {
  for (const field of FIELDS) {
    prototype[`get${field}`] = prototype[`getUTC${field}`];
    prototype[`set${field}`] = prototype[`setUTC${field}`];
  }
  const formatted = (format) =>
    function () {
      return isNaN(this) ? "Invalid Date" : format(this.toUTCString().replace(",", "").split(" "));
    };
  const date = ([weekday, day, month, year]) => `${weekday} ${month} ${day} ${year}`;
  const time = (parts) => `${parts[4]} GMT+0000 (Coordinated Universal Time)`;
  prototype.getDay = prototype.getUTCDay;
  prototype.getTimezoneOffset = () => 0;
  prototype.getYear = function () {
    return this.getUTCFullYear() - 1900;
  };
  prototype.toDateString = formatted(date);
  prototype.toTimeString = formatted(time);
  prototype.toString = formatted((parts) => `${date(parts)} ${time(parts)}`);
}

function fixClock(milliseconds) {
  function now() {
    state.readsClock = true;
    return milliseconds;
  }
  function instant(parts) {
    if (parts.length === 0) return now();
    if (parts.length > 1) return NativeDate.UTC(...parts);
    return typeof parts[0] === "string" ? parse(parts[0]) : parts[0];
  }
  function Date(...parts) {
    return new.target ? Reflect.construct(NativeDate, [instant(parts)], new.target) : new NativeDate(now()).toString();
  }
  Object.assign(Date, { now, parse, UTC: NativeDate.UTC, prototype: NativeDate.prototype });
  NativeDate.prototype.constructor = globalThis.Date = Date;
  useUtc(NativeDate.prototype);
  delete globalThis.performance;
}

// Each file draws from a sequence of its own, so that editing one file does not change another's numbers.
function seedRandom() {
  const counters = new Map();
  const seedOf = (file) => [...file].reduce((hash, letter) => Math.imul(hash ^ letter.codePointAt(0), 16777619), 1);
  Math.random = () => {
    let bits = ((counters.get(state.file) ?? seedOf(state.file)) + 0x9e3779b9) | 0;
    counters.set(state.file, bits);
    bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  };
}

module.exports = { fixClock, seedRandom };

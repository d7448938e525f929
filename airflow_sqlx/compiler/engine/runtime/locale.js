// The engine has no Intl, and its locale methods silently give other results than Node's. These give Node's result
// for the common cases, and refuse the rest.

const ASCII_ORDER = "\t\n\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$0123456789abcdefghijklmnopqrstuvwxyz";

function refuse(method, supported) {
  throw new Error(`${method}() needs Intl, which the JavaScript engine lacks. It works only ${supported}.`);
}

const isEnglish = (locale) => locale === undefined || locale === "en" || locale === "en-US";

function localeCompare(other, locale, options) {
  const [left, right] = [String(this), String(other)];
  const ranks = (text) => [...text].map((letter) => ASCII_ORDER.indexOf(letter < "\x7f" ? letter.toLowerCase() : "\0"));
  const [leftRanks, rightRanks] = [ranks(left), ranks(right)];
  if (!isEnglish(locale) || options || leftRanks.includes(-1) || rightRanks.includes(-1)) {
    refuse("localeCompare", "on ASCII text, in English and without options");
  }
  const differing = leftRanks.findIndex((rank, index) => rank !== rightRanks[index]);
  if (differing >= 0) return Math.sign(leftRanks[differing] - (rightRanks[differing] ?? -1));
  if (left.length < right.length) return -1;
  return left === right ? 0 : left > right ? -1 : 1; // Only case differs, and lower case comes first.
}

function numberToLocaleString(locale, options) {
  const digits = /^(-?\d+)(\.\d{1,3})?$/.exec(String(this));
  if (!isEnglish(locale) || options || !digits) {
    refuse("toLocaleString", "on numbers of up to three decimals, in English and without options");
  }
  return digits[1].replace(/\B(?=(\d{3})+$)/g, ",") + (digits[2] ?? "");
}

function dateFormatter(method, format) {
  return function (locale, { timeZone = "UTC", ...options } = {}) {
    const writesIsoDates = method === "toLocaleDateString" && ["en-CA", "sv-SE", "sv"].includes(locale);
    if (!(isEnglish(locale) || writesIsoDates) || timeZone !== "UTC" || Object.keys(options).length) {
      refuse(method, "in UTC, without options, and in en-US (dates also in en-CA and sv-SE)");
    }
    if (isNaN(this)) return "Invalid Date";
    return writesIsoDates ? this.toISOString().slice(0, 10) : format(this);
  };
}

function caseChanger(method, plain) {
  return function (locale) {
    if (/^(tr|az|lt|el)\b/.test(locale ?? "")) refuse(method, "in languages without case rules of their own");
    return plain.call(this);
  };
}

function installLocaleMethods() {
  const date = (at) => `${at.getUTCMonth() + 1}/${at.getUTCDate()}/${at.getUTCFullYear()}`;
  const time = (at) =>
    `${at.getUTCHours() % 12 || 12}${at.toISOString().slice(-11, -5)} ${at.getUTCHours() < 12 ? "AM" : "PM"}`;
  const toLocaleString = { value: numberToLocaleString, writable: true, configurable: true };
  Object.defineProperty(Number.prototype, "toLocaleString", toLocaleString);
  Object.defineProperty(BigInt.prototype, "toLocaleString", toLocaleString);
  Object.assign(String.prototype, {
    localeCompare,
    toLocaleLowerCase: caseChanger("toLocaleLowerCase", String.prototype.toLowerCase),
    toLocaleUpperCase: caseChanger("toLocaleUpperCase", String.prototype.toUpperCase),
  });
  Object.assign(Date.prototype, {
    toLocaleDateString: dateFormatter("toLocaleDateString", date),
    toLocaleTimeString: dateFormatter("toLocaleTimeString", time),
    toLocaleString: dateFormatter("toLocaleString", (at) => `${date(at)}, ${time(at)}`),
  });
}

module.exports = { installLocaleMethods };

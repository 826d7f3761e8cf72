// Numbers, amounts and times as people read them.

import { h } from "./dom.js";

const DECIMALS = { minimumFractionDigits: 2, maximumFractionDigits: 6 };
const COUNT = new Intl.NumberFormat("en");
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
/** @type {[string, number][]} */
const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["m", 60_000],
];

/** @type {(amount: `${number}`) => string} */
let formatAmount = new Intl.NumberFormat("en", DECIMALS).format;

/** @param {string} currency */
export function useCurrency(currency) {
  const plain = new Intl.NumberFormat("en", DECIMALS);
  formatAmount = /^[A-Z]{3}$/i.test(currency)
    ? new Intl.NumberFormat("en", { ...DECIMALS, style: "currency", currency }).format
    : (amount) => `${plain.format(amount)} ${currency}`;
}

/** It stays a string, and so exact. @param {string} amount */
export const money = (amount) => formatAmount(/** @type {`${number}`} */ (amount));

/** Adds in whole millionths. @param {string[]} amounts */
export function sum(amounts) {
  const millionths = amounts.map((amount) => {
    const [whole, fraction = ""] = amount.split(".");
    return BigInt(whole + fraction.padEnd(6, "0"));
  });
  return `${millionths.reduce((total, amount) => total + amount, 0n)}e-6`;
}

export const count = COUNT.format;

/** @type {(number: number, noun: string) => string} */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} millis */
export function duration(millis) {
  if (millis < 1000) return `${Math.max(0, Math.round(millis))} ms`;
  const [unit, length] = UNITS.find(([, length]) => millis >= length) ?? ["s", 1000];
  return `${Number((millis / length).toPrecision(3))} ${unit === "m" ? "min" : unit}`;
}

/** Such as "5m ago". `refreshTimes` keeps it true. @param {string} time */
export const ago = (time) => h("time", { datetime: time, title: moment(time) }, relative(time));

/** @param {string} time */
export const moment = (time) => MOMENT.format(new Date(time));

export function refreshTimes() {
  for (const time of document.querySelectorAll("time")) time.textContent = relative(time.dateTime);
}

/** @param {string} time */
function relative(time) {
  const millis = Date.now() - Date.parse(time);
  const unit = UNITS.find(([, length]) => Math.abs(millis) >= length);
  if (!unit) return "just now";
  const span = `${Math.round(Math.abs(millis) / unit[1])}${unit[0]}`;
  return millis > 0 ? `${span} ago` : `in ${span}`;
}

/** The gateway's messages begin in lower case, for a terminal. @param {unknown} error */
export function sentence(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1));
}

// What a spreadsheet would run as a formula, or turn into a number or a date: the id 007, say.
const ACTIVE = /^(?:[\s\0]*[=+\-@＝＋－＠]|['\t\r\n]|[\s.($]*\d[\d\s.,:/%)eE+-]*$)/;
const SPREADSHEET_DIGITS = 15;

/** @typedef {{text?: string, type?: string}} Cell */

/** @param {Cell} cell */
function quoted({ text = "", type = "" }) {
  const tooLong = type === "INT" && text.replace("-", "").length > SPREADSHEET_DIGITS;
  const guarded = ["INT", "DOUBLE"].includes(type) ? tooLong : ACTIVE.test(text);
  return `"${guarded ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

/**
 * The byte order mark makes spreadsheets read UTF-8.
 * @param {string} name
 * @param {Cell[][]} rows
 */
export function saveCsv(name, rows) {
  const lines = rows.map((row) => `${row.map(quoted).join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

// Records where an action's SQL came from. The records are kept beside the SQL, because a project's code may slice
// or rewrite any string that it is given.

// For the action being rendered: the SQLX statements built so far, and the rows of the names that it was given.
const origins = { statements: [], named: [] };

// Joins a statement's SQL, which starts at pieces[first], with the results of its placeholders.
function buildStatement(file, pieces, first, values) {
  const parts = [pieces[first]];
  let splitsCharacter = false;
  for (let index = 0; index < values.length; index++) {
    // Python could not join the two halves of an emoji.
    splitsCharacter ||= values[index] >= "\udc00" && values[index] < "\ue000";
    parts.push(values[index], pieces[first + index + 1]);
  }
  const text = parts.join("");
  if (!splitsCharacter) origins.statements.push({ text, file, first, values });
  return text;
}

// Returns `text` as sandbox.py's RenderedSql. Python has the text of a SQLX file, so only the rest is sent.
// Each record is used once, so that two statements with the same text keep their own lines.
function withOrigin(text) {
  const { statements } = origins;
  for (let index = 0; index < statements.length; index++) {
    if (statements[index].text !== text) continue;
    const { file, first, values } = statements.splice(index, 1)[0];
    return ["", file, first, values];
  }
  // A package may have put its own SQL around the file's.
  const index = statements.findLastIndex((inner) => inner.text.trim() && text.includes(inner.text));
  if (index < 0) return [text];
  const inner = statements.splice(index, 1)[0];
  const start = text.indexOf(inner.text);
  return [text.slice(0, start), inner.file, inner.first, inner.values, text.slice(start + inner.text.length)];
}

module.exports = { origins, buildStatement, withOrigin };

// Records where an action's SQL came from. The records are kept beside the SQL, because a project's code may slice
// or rewrite any string that it is given.

// For the action being rendered: the SQLX statements built so far, and the rows of the names that it was given.
const origins = { statements: [], named: [] };

// Joins a statement's SQL, which starts at pieces[first], with the results of its placeholders.
function buildStatement(file, pieces, first, values) {
  const parts = [pieces[first]];
  const record = ["", file, first, 0, []];
  const lengths = record[4];
  for (let index = 0; index < values.length; index++) {
    lengths[index] = values[index].length;
    parts.push(values[index], pieces[first + index + 1]);
  }
  origins.statements.push(record);
  return (record[0] = parts.join(""));
}

// Returns `text` as sandbox.py's RenderedSql: with the record of the SQLX statement that it is, or that it contains.
// Each record is used once, so that two statements with the same text keep their own lines.
function withOrigin(text) {
  const { statements } = origins;
  for (let index = 0; index < statements.length; index++) {
    if (statements[index][0] === text) return statements.splice(index, 1)[0];
  }
  const index = statements.findLastIndex(([inner]) => inner.trim() && text.includes(inner));
  if (index < 0) return [text];
  const [inner, file, first, , lengths] = statements.splice(index, 1)[0];
  return [text, file, first, text.indexOf(inner), lengths];
}

module.exports = { origins, buildStatement, withOrigin };

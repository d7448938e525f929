// Runs the code that codegen.py made of a SQLX file. It goes through `dataform.sqlxAction`, which packages wrap.

const { runAsModule } = require("./modules");
const { buildStatement } = require("./origins");
const { session } = require("./session");

const EXPECT = " /* @@VALIDATION */ WHERE ";

const list = (...values) => values;

function defineSqlx(file, name, wrapper, sql) {
  const pieces = sql.split("\0");
  const statement = (first, ...values) => buildStatement(file, pieces, first, values);
  const parts = runAsModule(wrapper, file, { exports: {} }, list, statement);
  const [config, body, sqlStatementCount, blocks] = parts;
  const render = (ctx, part) => {
    const { self, ref, resolve, name, when, incremental, schema, database } = ctx;
    return body(part, ctx, self, ref, resolve, name, when, incremental, schema, database, EXPECT);
  };
  const options = {
    sqlxConfig: { name, type: "operations", ...config },
    sqlStatementCount,
    sqlContextable: render,
    inputContextables: [],
  };
  blocks.forEach(([keyword, refName], part) => {
    const first = (ctx) => render(ctx, part)[0];
    if (keyword === "input") return options.inputContextables.push({ refName, contextable: first });
    if (keyword === "incremental_where") return (options.incrementalWhereContextable = first);
    const option = keyword === "pre_operations" ? "preOperationsContextable" : "postOperationsContextable";
    const earlier = options[option];
    options[option] = (ctx) => [...(earlier?.(ctx) ?? []), ...render(ctx, part)];
  });
  session.sqlxAction(options);
}

module.exports = { defineSqlx };

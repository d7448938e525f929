"""Short ways to look into a compiled graph."""


def by_name(graph):
    return {action.target.name: action for action in graph.actions}


def needs(action):
    return [target.name for target in action.dependencies]


def texts(statements):
    return tuple(statement.text for statement in statements)


def table(config="", sql="select 1 as id", kind="table"):
    return f'config {{ type: "{kind}", {config} }}\n{sql}\n'


def warnings(graph):
    return [str(warning).split("\n")[0].removeprefix("definitions/") for warning in graph.warnings]

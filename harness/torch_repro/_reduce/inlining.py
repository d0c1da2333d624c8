"""These cuts remove a function, a class or a name, and keep the code that it stood for."""

from collections.abc import Iterator
from functools import cache
from itertools import islice

import libcst as cst
from libcst import matchers as m

from torch_repro._reduce.tree import Edit, ScriptTree, assignment, body_of, without

_OWN_ATTRIBUTE = m.Attribute(m.Name("self"))
_SUPER_INIT = m.SimpleStatementLine([m.Expr(m.Call(m.Attribute(attr=m.Name("__init__"))))])
_CONSTANT = m.Integer() | m.Float() | m.SimpleString() | m.Name("True") | m.Name("False")
_LONG_CHAIN = 8
_MOST_STARTS = 4
"""Only this many calls of a chain are tried as a shortcut's start. Inlining removes the rest."""


def functions(script: ScriptTree) -> Iterator[Edit]:
    """Move the body of a function that is called once to just before its call."""
    for function in script.find(cst.FunctionDef):
        calls = _calls(script, function)
        if len(calls) != 1 or function.decorators or function in script.ancestry(calls[0]):
            continue
        given = _bind(function.params, calls[0])
        if given is None:
            continue
        call, line = calls[0], script.statement_of(calls[0])
        steps: list[cst.CSTNode] = [
            assignment(cst.Name(name), value)
            for name, value in given.items()
            if script.text(value) != name
        ]
        body = [step for step in body_of(function) if not _is_line(step, m.Global())]
        result: cst.BaseExpression = cst.Name("None")
        match body:
            case [*body, cst.SimpleStatementLine([cst.Return(cst.BaseExpression() as result)])]:
                pass
        is_bare = isinstance(script.parents[call], cst.Expr) and isinstance(result, cst.Name)
        caller = [] if is_bare else [script.edited(line, script.replacing(call, result))]
        yield {function: (), line: [*steps, *body, *caller]}


def shortcuts(script: ScriptTree) -> Iterator[Edit]:
    """Point a call that starts a long chain at the chain's end, then halfway, and so on."""
    own = {node for node in script.module.body if isinstance(node, cst.FunctionDef)}

    @cache
    def calls_in(node: cst.CSTNode) -> list[tuple[cst.Call, cst.FunctionDef]]:
        named = (
            (c, f) for c in script.find(cst.Call, node) for f in script.sources.get(c.func, ())
        )
        return [(call, f) for call, f in named if isinstance(f, cst.FunctionDef) and f in own]

    def chain_from(function: cst.FunctionDef) -> list[cst.FunctionDef]:
        chain = {function: None}
        while ahead := [callee for _, callee in calls_in(function) if callee not in chain]:
            function = max(ahead, key=lambda callee: bool(calls_in(callee)))
            chain[function] = None
        return list(chain)

    calls = [call for node in script.module.body if node not in own for call in calls_in(node)]
    chains = ((call, chain_from(callee)) for call, callee in calls)
    pending = [(call, chain) for call, chain in chains if len(chain) > _LONG_CHAIN]
    for call, chain in islice(pending, _MOST_STARTS):  # the loop appends to this list
        distance = len(chain) - 1
        while distance >= _LONG_CHAIN // 2:
            yield {call.func: [cst.Name(chain[distance].name.value)]}
            distance //= 2
        pending += [(inner, chain[1:]) for inner, f in calls_in(chain[0]) if f in chain[1:2]]


def parameters(script: ScriptTree) -> Iterator[Edit]:
    """Remove a parameter that is not read, and its argument in every call."""
    for function in script.find(cst.FunctionDef):
        owner = script.owner(function)
        params = list(function.params.params)
        if isinstance(owner, cst.ClassDef) and function.name.value == "__init__":
            calls, params = _calls(script, owner), params[1:]
        else:
            calls = _calls(script, function)
        for position, param in enumerate(params):
            if calls and not script.uses(param):
                fewer = function.params.with_changes(
                    params=without(function.params.params, [param])
                )
                edit: dict[cst.CSTNode, list[cst.CSTNode]] = {function.params: [fewer]}
                for call in calls:
                    passed = [a for a in call.args[position : position + 1] if not a.keyword]
                    passed += [
                        a for a in call.args if a.keyword and a.keyword.deep_equals(param.name)
                    ]
                    edit[call] = [call.with_changes(args=without(call.args, passed))]
                yield edit


def models(script: ScriptTree) -> Iterator[Edit]:
    """Turn a class with one instance into a function that returns one layer, or else `forward`.

    `functions` and `names` then leave only the layers and the calls.
    """
    for model in script.find(cst.ClassDef):
        if len(_calls(script, model)) != 1:
            continue
        own = [
            node for node in script.find(cst.Attribute, model) if m.matches(node, _OWN_ATTRIBUTE)
        ]
        plain = script.edited(model, {node: [node.attr] for node in own})
        methods = {
            f.name.value: _unbound(f) for f in body_of(plain) if isinstance(f, cst.FunctionDef)
        }
        constructor = methods.pop(
            "__init__", cst.FunctionDef(model.name, cst.Parameters(), _block([]))
        )
        setup = [step for step in body_of(constructor) if not m.matches(step, _SUPER_INIT)]
        layers = [n.attr.value for n in own if isinstance(script.parents[n], cst.AssignTarget)]
        choices = [(name, setup) for name in dict.fromkeys(layers)]
        choices += [
            (n, [*setup, *methods.values()]) for n in ("forward", "__call__") if n in methods
        ]
        for name, steps in choices:
            body = _block([*steps, cst.parse_statement(f"return {name}")])
            yield {model: [constructor.with_changes(name=model.name, body=body, returns=None)]}


def names(script: ScriptTree) -> Iterator[Edit]:
    """Inline a variable that only renames another, or that holds a constant and is read once."""
    for line, assign in script.lines(cst.Assign):
        target, value = assign.targets[0].target, assign.value
        uses = script.uses(target)
        is_only_source = all(script.sources[use] == [target] for use in uses)
        is_short = len(uses) == 1 if m.matches(value, _CONSTANT) else isinstance(value, cst.Name)
        if uses and is_only_source and is_short:
            yield {line: (), **{use: [value] for use in uses}}


def _calls(script: ScriptTree, definition: cst.FunctionDef | cst.ClassDef) -> list[cst.Call]:
    """Return a definition's calls, or none if it has any other use but `super(Model, self)`."""
    calls = []
    for use in script.uses(definition):
        parent = script.parents[use]
        if isinstance(parent, cst.Call):
            calls.append(parent)
        elif not m.matches(script.parents[parent], m.Call(m.Name("super"))):
            return []
    return calls


def _bind(params: cst.Parameters, call: cst.Call) -> dict[str, cst.BaseExpression] | None:
    """Return each parameter's value, or None if `*` or `**` hides them."""
    if (
        params.star_kwarg
        or isinstance(params.star_arg, cst.Param)
        or any(a.star for a in call.args)
    ):
        return None
    named = [*params.posonly_params, *params.params, *params.kwonly_params]
    positional = (arg.value for arg in call.args if not arg.keyword)
    given = {param.name.value: value for param, value in zip(named, positional, strict=False)}
    given |= {arg.keyword.value: arg.value for arg in call.args if arg.keyword}
    return {param.name.value: param.default for param in named if param.default} | given


def _unbound(method: cst.FunctionDef) -> cst.FunctionDef:
    params = [param for param in method.params.params if param.name.value != "self"]
    return method.with_changes(params=method.params.with_changes(params=params))


def _block(statements: list[cst.BaseStatement]) -> cst.IndentedBlock:
    return cst.IndentedBlock(statements)


def _is_line(statement: cst.BaseStatement, kind: m.BaseSmallStatementMatchType) -> bool:
    return m.matches(statement, m.SimpleStatementLine([kind]))

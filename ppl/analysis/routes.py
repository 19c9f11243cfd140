"""The paths that carry a finding to the target, in words."""

from ppl.analysis import paths
from ppl.analysis.graph import Graph, Node

_PATHS = 2


def routes_to(
    graph: Graph, source: Node, target: Node, background: set[Node]
) -> tuple[list[paths.Path], list[str]]:
    """The paths by which a finding reaches the target, and the same in words."""
    if source in background:
        return [], ["already known"]
    if source == target:
        return [(source,)], ["directly"]
    known = graph.fixed - {source}
    if target not in known:
        found = paths.shortest_paths(graph, source, target, paths.opened_by(graph, known), _PATHS)
        words: list[str] = []
        for path in found.paths:
            if len(path) <= len(found.paths[0]) + 1:
                words.append(f"{'and ' * bool(words)}along {paths.path_text(graph, path)}")
                words += (f"since {why}" for why in paths.openers(graph, path, known, "known")[:2])
        if words:
            return found.paths, words
    # A finding that the others make redundant still has a share, for the orders where it is early.
    above = graph.ancestors(known)

    def in_some_order(node: Node, meets: bool) -> bool:
        return node in above if meets else node not in background

    for path in paths.shortest_paths(graph, source, target, in_some_order, 1).paths:
        inner = [node for node, meets in paths.junctions(graph, path) if not meets]
        screens = [node for node in (*inner, target) if node in known]
        if target not in background:
            return [path], [f"along {paths.path_text(graph, path)}, until {screens[0]} is known"]
    return [], ["no open path"]

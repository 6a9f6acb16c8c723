"""Builds a searchable site from the standard library's source files.

Kill it at any point and run `queuety-mp resume`: pages that were indexed are not indexed again.
"""

import ast
import json
import re
import sysconfig
from collections import defaultdict
from pathlib import Path

import queuety_mp as qmp


def plan_pages(state):
    return {"pages": sorted(Path(state["source"]).glob("[a-z]*.py"))}


def index_page(state, page, index):
    module = ast.parse(page.read_bytes())
    kinds = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    names = [node.name for node in ast.walk(module) if isinstance(node, kinds)]
    words = re.findall(r"[a-z]{4,}", (ast.get_docstring(module) or "").lower())
    return {"url": f"/{page.stem}", "definitions": len(names), "terms": {*names, *words}}


def summarize(state, aggregate):
    pages = [result["output"] for result in aggregate["results"]]
    urls_by_term = defaultdict(list)
    for page in pages:
        for term in page["terms"]:
            urls_by_term[term].append(page["url"])
    return {
        "index": dict(urls_by_term),
        "urls": [page["url"] for page in pages],
        "definitions": sum(page["definitions"] for page in pages),
    }


def publish(state, name, text):
    path = Path(state["site"], name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return str(path)


def publish_index(state):
    return {"index_file": publish(state, "index.json", json.dumps(state["index"], sort_keys=True))}


def write_sitemap(state):
    return {"sitemap_file": publish(state, "sitemap.txt", "\n".join(state["urls"]) + "\n")}


flow = (
    qmp.workflow("index_site")
    .then(plan_pages)
    .for_each(
        "pages", index_page, "page_results", reducer=summarize, name="index_pages", timeout=60
    )
    .parallel([publish_index, write_sitemap], name="publish")
)

state = flow.run({"source": sysconfig.get_path("stdlib"), "site": "site"})
print(f"Indexed {len(state['urls'])} pages with {state['definitions']:,} definitions.")
print(f"Wrote {state['index_file']} and {state['sitemap_file']}.")

"""Adds the generated pages to the site that MkDocs builds."""

import notebooks
import reference
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Fill the two sections that `mkdocs.yml` leaves empty."""
    generated = {"Notebooks": notebooks.pages(), "API reference": reference.pages()}
    for item in config.nav or ():
        for section in item.keys() & generated.keys():
            item[section] = [{title: path} for path, (title, _) in generated[section].items()]
            for path, (_, text) in generated[section].items():
                files.append(File.generated(config, path, content=text))
    return files

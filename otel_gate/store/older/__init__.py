"""Reading the queues that earlier releases wrote, in SQLite or Redis. Nothing else knows their formats.

format_1  format_2     each as a Source for an import
sources                opening whichever a path or URL holds
merging                storing a source's conversations among those that the queue has
upgrade                replacing a file's old tables with the current ones
"""

"""The pages for people. docs/reference/web-pages.md says what they show, and their limits."""

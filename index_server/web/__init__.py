"""The pages for people. docs/web-pages.md says what they show, and their limits."""

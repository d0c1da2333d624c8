"""Find a project's uses of torch without running it, and those that a release has lost.

`sources` reads the files, and `outline` lists what each binds and uses, and under which guards.
`names` says what a name stands for, `conditions` what a guard's test gives on a release, and
`guards` whether a use is then reached. Others call `uses`, `losses`, `installed` and `of_repro`.
"""

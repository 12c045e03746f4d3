version: "2"
run:
  build-tags: [e2e, full, virtual, conformance]
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, forbidigo, gocritic, misspell, nilerr, revive, unconvert, unparam]
  settings:
    depguard:
      rules:
        everywhere:
          deny:
            - {pkg: k8s.io/kubernetes, desc: it is not a library}
        api:
          files: ["**/api/**"]
          deny:
            - {pkg: slipway/app, desc: "imports run cmd, phases, app, api"}
            - {pkg: slipway/phases, desc: "imports run cmd, phases, app, api"}
            - {pkg: slipway/cmd, desc: "imports run cmd, phases, app, api"}
        app:
          files: ["**/app/**"]
          deny:
            - {pkg: slipway/phases, desc: "imports run cmd, phases, app, api"}
            - {pkg: slipway/cmd, desc: "imports run cmd, phases, app, api"}
        cobra:
          files: ["!**/cmd/**"]
          deny:
            - {pkg: github.com/spf13, desc: only cmd knows the command line}
    forbidigo:
      forbid:
        - pattern: ^(os\.(WriteFile|Create|OpenFile|Remove|RemoveAll|Rename|Mkdir|MkdirAll|Chmod|Chown|Symlink)|exec\.Command(Context)?)$
          msg: only app/base/host changes the machine
        - pattern: ^fmt\.Print(f|ln)?$
          msg: print through app/base/report
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: (^|/)(app/base/host/|test/|packaging/)|_test\.go$
        linters: [forbidigo]
formatters:
  enable: [gofmt]

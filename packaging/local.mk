nodist_man1_MANS = trstub.1 trview.1
dist_doc_DATA = COPYING README.md
EXTRA_DIST += docs packaging/completion.sh packaging/make-deb packaging/manual.awk \
	packaging/reference.awk packaging/trstub-flight.service
CLEANFILES += $(nodist_man1_MANS) trstub_$(VERSION)_amd64.deb

SUMMARY_trstub = serve GDB, and record every branch that a program takes
SUMMARY_trview = read the cores and traces that trstub saves

# Prints the help of a program, and then of each of its commands.
print_helps = for command in '' $$(./$(1) --help | sed -n '/^Commands:/,/^$$/s/^  \([a-z-]\+\).*/\1/p'); \
	do ./$(1) $$command --help; done

$(nodist_man1_MANS): %.1: % packaging/manual.awk
	$(AM_V_GEN)$(call print_helps,$*) | \
	$(AWK) -v name=$* -v summary='$(SUMMARY_$*)' -v version=$(VERSION) \
		-f $(srcdir)/packaging/manual.awk >$@.partial && mv $@.partial $@

REFERENCE = $(srcdir)/docs/reference.md

.PHONY: reference
reference: trstub trview
	{ $(call print_helps,trstub); $(call print_helps,trview); } | \
	$(AWK) -f $(srcdir)/packaging/reference.awk >'$(REFERENCE)'

# Bash loads a command's completion from the file of its name.
completiondir = $(datadir)/bash-completion/completions

unitdir = $(prefix)/lib/systemd/system

install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(unitdir)'
	sed 's|@bindir[@]|$(bindir)|' $(srcdir)/packaging/trstub-flight.service \
		>'$(DESTDIR)$(unitdir)/trstub-flight.service'
	chmod 644 '$(DESTDIR)$(unitdir)/trstub-flight.service'
	$(MKDIR_P) '$(DESTDIR)$(completiondir)' '$(DESTDIR)$(docdir)/docs'
	$(INSTALL_DATA) $(srcdir)/packaging/completion.sh '$(DESTDIR)$(completiondir)/trstub'
	ln -sf trstub '$(DESTDIR)$(completiondir)/trview'
	$(INSTALL_DATA) $(srcdir)/docs/*.* '$(DESTDIR)$(docdir)/docs'

uninstall-local:
	rm -f '$(DESTDIR)$(unitdir)/trstub-flight.service'
	rm -f '$(DESTDIR)$(completiondir)/trstub' '$(DESTDIR)$(completiondir)/trview'
	for page in $(notdir $(wildcard $(srcdir)/docs/*.*)); do rm -f '$(DESTDIR)$(docdir)/docs/'$$page; done

.PHONY: deb
deb: all
	MAKE='$(MAKE)' $(srcdir)/packaging/make-deb $(VERSION)

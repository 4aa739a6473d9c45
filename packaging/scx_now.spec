# Run `make dist`, and then `rpmbuild -tb` on its tarball. Cargo fetches the crates.
# The program is built stripped, and Rust cannot link a libbpf that gcc has compiled for LTO.
%global debug_package %{nil}
%global _lto_cflags %{nil}

Name:           scx_now
Version:        0.2.0
# `git archive` writes the commit's time and hash here.
Release:        $Format:%ct.g%h$%{?dist}
Summary:        CPU scheduler in which a task that uses less than its share runs now
License:        GPL-2.0-only
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64
BuildRequires:  cargo >= 1.91, clang >= 18, clang-devel, gcc, make
BuildRequires:  pkgconfig(libelf), pkgconfig(zlib), systemd-rpm-macros

%description
A sched_ext scheduler for audio, games and latency-bound services that run
beside builds and batch jobs. It needs Linux 6.12.11 or later with sched_ext.

%prep
%setup -q

%build
make

%install
make install PREFIX=%{_prefix} DESTDIR=%{buildroot}

%preun
%{?systemd_preun:%systemd_preun scx_now.service scx_now-observe.service}

%postun
%{?systemd_postun_with_restart:%systemd_postun_with_restart scx_now.service scx_now-observe.service}

%files
%license LICENSE
%config(noreplace) /etc/default/scx_now
%{_bindir}/scx_now
%{_prefix}/lib/systemd/system/scx_now.service
%{_prefix}/lib/systemd/system/scx_now-observe.service
%{_datadir}/scx_now
%{_datadir}/bash-completion/completions/scx_now
%{_datadir}/fish/vendor_completions.d/scx_now.fish
%{_datadir}/zsh/site-functions/_scx_now
%{_mandir}/man8/scx_now.8*

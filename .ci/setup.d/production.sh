# unshare, mount and setpriv, for the tests of a full disk and of permissions.
apt_install util-linux mount

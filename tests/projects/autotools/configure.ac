AC_INIT([demo], [1.0])
AC_PROG_CC
AC_ARG_WITH([cuda], [AS_HELP_STRING([--with-cuda=PATH], [the toolkit])], [],
            [AC_MSG_ERROR([give --with-cuda])])
AC_ARG_WITH([nccl], [AS_HELP_STRING([--with-nccl=PATH], [NCCL])])
AC_ARG_WITH([gdrcopy], [AS_HELP_STRING([--with-gdrcopy=PATH], [GDRCopy])])
CPPFLAGS="-I$with_cuda/include -I$with_nccl/include"
LDFLAGS="-L$with_cuda/lib64"
AC_CHECK_HEADERS([optional.h])
AC_CHECK_HEADERS([nccl.h gdrapi.h], [], [AC_MSG_ERROR([unable to find required headers])])
AC_SEARCH_LIBS([cudaRuntimeGetVersion], [cudart], [], [AC_MSG_ERROR([no runtime])])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT

include(GNUInstallDirs)

# The program writes its own manual page and completions, so that they cannot go stale.
set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(TARGET shunt POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E make_directory ${generated}
  COMMAND shunt generate man > ${generated}/shunt.1
  COMMAND gzip -9nf ${generated}/shunt.1
  COMMAND shunt generate bash > ${generated}/shunt
  COMMAND shunt generate zsh > ${generated}/_shunt
  COMMAND shunt generate fish > ${generated}/shunt.fish)

set(share ${CMAKE_INSTALL_DATADIR})
install(TARGETS shunt)
install(FILES ${generated}/shunt.1.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${generated}/shunt DESTINATION ${share}/bash-completion/completions)
install(FILES ${generated}/shunt.fish DESTINATION ${share}/fish/vendor_completions.d)
# Debian's zsh looks in one folder under /usr, and in another under /usr/local.
install(CODE "
  set(folder site-functions)
  if(CMAKE_INSTALL_PREFIX STREQUAL /usr)
    set(folder vendor-completions)
  endif()
  file(INSTALL \"${generated}/_shunt\" DESTINATION \"\${CMAKE_INSTALL_PREFIX}/${share}/zsh/\${folder}\")")
install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC REGEX "node_modules|[.](sh|gitignore)$" EXCLUDE)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The shunt project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "moves data inside live, sharded databases")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "It rebalances ClickHouse, copies Elasticsearch and OpenSearch indices, runs huge
TiDB and MySQL statements in chunks, and shards MySQL behind a router.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ca-certificates, tzdata")
include(CPack)

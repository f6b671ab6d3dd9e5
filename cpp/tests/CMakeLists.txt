# One header, so the copy that is installed for the build machine serves a cross build too.
find_file(DOCTEST_HEADER doctest/doctest.h PATHS /usr/include NO_CMAKE_FIND_ROOT_PATH REQUIRED)
configure_file(${DOCTEST_HEADER} include/doctest.h COPYONLY)

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(ulna_tests ${test_sources})
target_include_directories(ulna_tests SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/include)
target_compile_options(ulna_tests PRIVATE -O1)
target_link_libraries(ulna_tests PRIVATE ulna_runtime ${ulna_kernels} Threads::Threads)

foreach(source IN LISTS test_sources)
  if(source MATCHES "([a-z_]+)_test.cpp$")
    add_test(NAME ${CMAKE_MATCH_1} COMMAND ulna_tests --source-file=*/${CMAKE_MATCH_0})
  endif()
endforeach()

# The C libraries and the Python extension. They are laid out under the prefix, or under the package, as they are built.
if(NOT CMAKE_LIBRARY_OUTPUT_DIRECTORY)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
set(prefix $<IF:$<BOOL:${SKBUILD}>,ulna,.>)
set(origin $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)

# Any further arguments are the header that declares its functions, and how their names start. It exports only those.
function(add_shared_library name sources)
  add_library(${name} SHARED ${sources})
  set(folder ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/lib)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder} RUNTIME_OUTPUT_DIRECTORY ${folder}
                                           ARCHIVE_OUTPUT_DIRECTORY ${folder} INSTALL_RPATH ${origin})
  if(WIN32)
    set_target_properties(${name} PROPERTIES PREFIX "" IMPORT_PREFIX "" IMPORT_SUFFIX .lib)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGV2})
    file(READ ${ARGV2} declarations)
    string(REGEX MATCHALL " ${ARGV3}[A-Za-z_]+\\(" functions "${declarations}")
    string(REGEX REPLACE "\\(;?" "\n" functions "${functions}")
    file(CONFIGURE OUTPUT ${name}.def CONTENT "EXPORTS\n${functions}")
    target_sources(${name} PRIVATE ${PROJECT_BINARY_DIR}/${name}.def)
  elseif(NOT APPLE)
    # Its worker threads outlive `dlclose`, so it is never unloaded.
    target_link_options(${name} PRIVATE LINKER:-z,nodelete,-Bsymbolic-functions)
    if(ARGN)
      file(CONFIGURE OUTPUT ${name}.map CONTENT "{ global: ${ARGV3}*; local: *; };")
      target_link_options(${name} PRIVATE LINKER:--version-script=${PROJECT_BINARY_DIR}/${name}.map)
    endif()
  endif()
  install(TARGETS ${name} DESTINATION ${prefix}/lib)
endfunction()

set(engine ulna_runtime ulna_plans ulna_steps ${ulna_kernels} Threads::Threads)
if(WIN32)
  # Each DLL has the C++ library inside it, so that it needs none beside it. So no C++ may pass between two of them.
  add_link_options($<$<BOOL:${MINGW}>:-static>)
elseif(ULNA_PYTHON)
  # The extension and libulna share one copy of the kernels. Without Python, libulna stands alone.
  set_target_properties(ulna_runtime ulna_plans PROPERTIES CXX_VISIBILITY_PRESET default VISIBILITY_INLINES_HIDDEN ON)
  foreach(exported ulna_runtime ulna_plans)
    target_compile_options(${exported} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition>)
  endforeach()
  add_shared_library(ulna_engine "")
  target_link_libraries(ulna_engine PRIVATE ${engine})
  set(engine ulna_engine Threads::Threads)
endif()

if(ULNA_PYTHON)
  set(PYBIND11_FINDPYTHON ON)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp cpp/opencl/*.cpp)
  # A development build holds none, since its Python files change. Tracebacks' columns would be a third of the size.
  if(NOT ULNA_DEVELOPMENT)
    set(package ${PROJECT_SOURCE_DIR}/python/ulna)
    file(GLOB_RECURSE modules CONFIGURE_DEPENDS ${package}/*.py)
  endif()
  set(interpreter ${Python_EXECUTABLE})
  if(NOT interpreter) # as in a cross build
    set(interpreter python3)
  endif()
  add_custom_command(
    OUTPUT bytecode.cpp
    COMMAND ${interpreter} -X no_debug_ranges ${PROJECT_SOURCE_DIR}/cmake/bytecode.py bytecode.cpp ${package}
    DEPENDS cmake/bytecode.py ${modules}
    VERBATIM)
  set_source_files_properties(${PROJECT_BINARY_DIR}/bytecode.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  pybind11_add_module(_native NO_EXTRAS ${binding_sources} ${PROJECT_BINARY_DIR}/bytecode.cpp)
  target_compile_definitions(_native PRIVATE ULNA_DEVELOPMENT=$<BOOL:${ULNA_DEVELOPMENT}>)
  target_link_libraries(_native PRIVATE ${engine})
  set_target_properties(_native PROPERTIES INSTALL_RPATH ${origin}/lib UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  install(TARGETS _native DESTINATION ${prefix})
endif()

file(GLOB c_api_sources CONFIGURE_DEPENDS cpp/c_api/*.cpp)
add_shared_library(ulna "${c_api_sources}" cpp/c_api/include/ulna.h ulna_)
target_compile_definitions(ulna PRIVATE ULNA_VERSION="${PROJECT_VERSION}")
target_include_directories(ulna INTERFACE cpp/c_api/include)
target_link_libraries(ulna PRIVATE ${engine})

file(GLOB tflite_api_sources CONFIGURE_DEPENDS cpp/tflite_api/*.cpp)
add_shared_library(tensorflowlite_c "${tflite_api_sources}" cpp/c_api/include/tensorflow/lite/c/c_api.h TfLite)
target_link_libraries(tensorflowlite_c PRIVATE ulna)

file(GLOB_RECURSE headers RELATIVE ${PROJECT_SOURCE_DIR}/cpp/c_api/include cpp/c_api/include/*.h)
foreach(header IN LISTS headers)
  configure_file(cpp/c_api/include/${header} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/include/${header} COPYONLY)
endforeach()
install(DIRECTORY cpp/c_api/include DESTINATION ${prefix})
